"""The TreeNUTS kernel and its moves."""
