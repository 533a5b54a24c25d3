"""Back ends whose envs live in workers: processes, or Ray actors."""
