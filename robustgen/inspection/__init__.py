"""What a person should look at: doubtful labels, and faults of the data itself."""
