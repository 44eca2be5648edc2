"""What the adapters of MACE, NequIP and SevenNet share, since all three are built on e3nn."""
