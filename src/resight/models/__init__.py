"""The network, the model that contains it, and the model directory format."""
