"""The report on a folder of labels."""

from ..labelling.exports import PAGES
from .report import REPORT, review_page

PAGES[REPORT] = review_page
