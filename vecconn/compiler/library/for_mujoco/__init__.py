"""MuJoCo: the fields of models and data, named access, enums, and its functions."""
