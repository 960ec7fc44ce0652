"""The public interface: thin faces on a review and its results. All that is here is a promise."""
