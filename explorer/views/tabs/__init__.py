"""The tabs, in the order in which the header lists them."""

from explorer.views.tabs.drafting import DraftingTab
from explorer.views.tabs.history import HistoryTab
from explorer.views.tabs.model import ModelTab
from explorer.views.tabs.overview import OverviewTab
from explorer.views.tabs.review import ReviewTab
from explorer.views.tabs.tab import Tab
from explorer.views.tabs.why import WhyTab

TABS: tuple[type[Tab], ...] = (OverviewTab, ReviewTab, WhyTab, DraftingTab, HistoryTab, ModelTab)
