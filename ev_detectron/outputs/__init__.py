"""A model's output as COCO records, PNGs, pictures, polygons and pages."""
