"""A folder of labels while a person corrects it: its model, its photos and each action."""
