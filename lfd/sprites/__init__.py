"""Screens as sprites, measured from the avatar: the sprite that the joystick moves.

`tokens` finds the sprites of a screen and picks those that a network sees. `fit` learns from
recordings what `model` holds. The idea is old (Liang et al. 2016; Agnew and Domingos 2020).
"""
