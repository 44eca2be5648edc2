"""The benchmark of the AEV."""
