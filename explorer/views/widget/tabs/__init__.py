"""The tabs in the header, their sub-views and their base class. Nothing else."""

from explorer.views.widget.tabs.drafting import DraftingTab
from explorer.views.widget.tabs.expanding import ExpandingTab
from explorer.views.widget.tabs.first_difference import FirstDifferenceTab
from explorer.views.widget.tabs.history import HistoryTab
from explorer.views.widget.tabs.model import ModelTab
from explorer.views.widget.tabs.overview import OverviewTab
from explorer.views.widget.tabs.review import ReviewTab
from explorer.views.widget.tabs.rules import RulesTab
from explorer.views.widget.tabs.tab import Tab
from explorer.views.widget.tabs.why import WhyTab

TABS: tuple[type[Tab], ...] = (
    OverviewTab,
    ReviewTab,
    WhyTab,
    RulesTab,
    DraftingTab,
    HistoryTab,
    ModelTab,
    ExpandingTab,
    FirstDifferenceTab,
)
