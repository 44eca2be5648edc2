"""The workloads and targets of the evaluator's benchmark."""
