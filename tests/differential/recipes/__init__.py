"""A recipe is a function that adds a few steps to a Generator.

To cover another operator, add one to the RECIPES of a family here.
"""

from tests.differential.recipes import arithmetic, attention, control, layers, movement, quantised

RECIPES = [
    recipe
    for family in (arithmetic, attention, control, layers, movement, quantised)
    for recipe in family.RECIPES
]
