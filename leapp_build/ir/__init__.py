"""The plain data that the stages exchange. No torch."""
