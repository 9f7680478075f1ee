"""The `abg-fast` command."""
