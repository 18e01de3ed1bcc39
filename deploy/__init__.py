"""What runs beside the server: its monitoring, and the checks of its deployment."""
