"""Messages, and the managers that decide which of them a model is sent."""
