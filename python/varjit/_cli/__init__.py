"""The subcommands of `varjit`."""
