"""Results by key and files by content, in `.leapp/` and in a shared cache."""
