"""Loading a user's code, knowing it again, and undoing what it leaves behind."""
