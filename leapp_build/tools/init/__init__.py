"""`leapp init`: writes a project that builds."""
