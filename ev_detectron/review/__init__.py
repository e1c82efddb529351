"""The report on a folder of labels, and the page on which a person corrects them."""

from ..labelling.exports.summary import PAGES
from .report import REPORT, review_page

PAGES[REPORT] = review_page
