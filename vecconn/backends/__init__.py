"""Where envs run. Every back end follows `base.Backend`."""
