"""What the host plants and listens with, and the programs that guests run."""
