"""What the compiler needs to know of MuJoCo. All of it comes from the installed package."""
