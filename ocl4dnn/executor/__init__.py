"""What `Net` is made of: layers wired by blob names, their parameters, and forward passes over them."""
