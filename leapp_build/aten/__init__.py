"""Where the IR meets torch."""
