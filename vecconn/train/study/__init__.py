"""Many runs: sweeps, searches, and their comparison."""
