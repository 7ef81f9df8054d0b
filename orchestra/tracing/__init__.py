"""What a run did and where its time went: steps, their export, and the local store."""
