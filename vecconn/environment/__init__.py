"""The interfaces that users implement, and the adapters that write envs into their slots."""
