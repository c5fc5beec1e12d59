"""Sockets, signals and the drain; and the application, for those who bring their own."""
