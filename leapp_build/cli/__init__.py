"""The `leapp` command: a module per subcommand, and the only place that prints."""
