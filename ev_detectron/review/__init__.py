"""The report on a folder of labels."""

from ..labelling.exports.exporter import PAGES
from .report import REPORT, review_page

PAGES[REPORT] = review_page
