"""What a step is: fields, their names, and the conversion of users' values."""
