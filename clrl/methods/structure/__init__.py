"""Methods that change the network, to give each task a part of its own."""
