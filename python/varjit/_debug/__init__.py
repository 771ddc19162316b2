"""Plans, profiles and their reports."""
