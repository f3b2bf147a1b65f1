"""A recipe is a function that adds a few steps to a Generator."""

from tests.differential.recipes import arithmetic, attention, control, layers, movement, quantised

RECIPES = [
    recipe
    for family in (arithmetic, attention, control, layers, movement, quantised)
    for recipe in family.RECIPES
]
