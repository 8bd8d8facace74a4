//! The numbers that steer `cube_fit`, each with the reason for its value. None affects what a stored cube answers.

pub(super) mod search {
    /// The default spare bytes, unless the members need more: enough for each one's parent in a hierarchy.
    pub const DEFAULT_BYTES: usize = 128 << 10;
    pub const DEFAULT_BYTES_PER_MEMBER: usize = 2;
    /// Each dimension for which clusters are tried costs a run of k-means, and only one can win.
    pub const MOST_CLUSTERED: usize = 2;
    /// Clusters leave up to one in this many of the spare bytes to the other dimensions' margins.
    pub const MARGINS_PART: usize = 4;
    /// Few tables take less than two bits a cell, so a cube with more cells than that is not tried whole.
    /// One that is too large for the codec to predict takes a byte a cell.
    pub const CELLS_PER_BYTE: usize = 4;
    /// An NMF is not tried if margins answer this share of the workload exactly, since it would displace them.
    pub const MOSTLY_EXACT: f64 = 2.0 / 3.0;
    /// Beside an NMF, the two-way margins get at most one in this many of the spare bytes.
    pub const PAIRS_PART: usize = 3;
    /// The search for an error starts with this many spare bytes, about the least that holds a useful margin.
    pub const FIRST_BYTES: usize = 2048;
    /// These bring it within an eighth of the least bytes. Each costs a whole fit.
    pub const BISECTIONS: usize = 3;
    /// Two calls on the same data may differ by this many bytes, in their text or by float rounding.
    pub const SLACK: usize = 128;
    /// Exceptions get one in this many of the spare bytes, and any that the margins leave.
    pub const EXCEPTIONS_PART: usize = 50;
    /// A description that lists more margins than this no longer fits a line.
    pub const MOST_DESCRIBED: usize = 8;
}

pub(super) mod margins {
    /// Candidates are summed until that has read this many codes, which takes some five seconds.
    pub const MOST_WORK: usize = 5_000_000_000;
    /// Beside levels, candidates are judged on about this many cells. Their noise is then far below what a margin saves.
    pub const JUDGED_CELLS: usize = 1 << 18;
    /// A table too sparse to count in an array is sorted, which costs this many times as much.
    pub const SORTING_COST: usize = 10;
    /// A query looks through all margins, and a search through all candidates.
    pub const MOST_MARGINS: usize = 2000;
    pub const MOST_CANDIDATES: usize = 20_000;
    /// Even the largest cube gets this many, which is all pairs of 20 dimensions.
    pub const FEWEST_CANDIDATES: usize = 200;
    /// Guesses of size ignore what faces predict, so a candidate is coded if its guess is less than this many times
    /// the room: in general, and if it is so large that coding it is slow.
    pub const LEEWAY: [f64; 2] = [8.0, 1.5];
    pub const SLOW_BYTES: f64 = 250_000.0;
    /// A margin costs about what it adds to the coarser one that predicts it, but at least this share of its own size.
    pub const LEAST_ADDED: f64 = 0.125;
    /// An exact answer is worth this much more than an estimate that happens to be right.
    pub const CERTAINTY: f64 = 1e-3;
    /// What adding up leaves of a decimal is within this share of the values' size.
    pub const ROUNDING: f64 = 1e-13;
    /// Queries tell apart about this many ranges of a number, and this many periods of a time. Finer levels only serve
    /// the edges of ranges, so their worth falls in proportion.
    pub const NUMBER_GROUPS: f64 = 8.0;
    pub const TIME_GROUPS: f64 = 200.0;
    /// A value column is offered for margins of at most this many dimensions, and extremes for one fewer.
    pub const WIDEST_WITH_VALUES: usize = 3;
    /// The error that a missing column of sums is taken to have beside its noise, for the interactions that it hides.
    /// It is in standard deviations of one fact.
    pub const SUMS_ERROR: f64 = 0.1;
    /// Queries cut a number anywhere, so extremes at one of its levels serve only this share of them. So do the sums of a
    /// dimension, which its members' means then give nearly as well.
    pub const BY_NUMBER: f64 = 0.05;
    /// Queries for spreads and for extremes are about this much rarer than those for sums, and again so by several
    /// dimensions. One for extremes cannot be estimated at all, which counts as this error.
    pub const RARER: f64 = 0.25;
    pub const REFUSAL: f64 = 0.2;
}

pub(super) mod clusters {
    /// K-means and `cube_assign` take time and memory for every member and cluster, so their product stays near this.
    pub const USUAL_ENTRIES: usize = 1 << 22;
    /// The clusters that it allows even the largest dimension, and the most that any gets.
    pub const CLUSTERS: [usize; 2] = [12, 64];
    /// The limit on the entries of the patterns, which then take 256 MB.
    pub const MOST_ENTRIES: usize = 1 << 25;
    /// About what the file takes for an entry of the patterns.
    pub const BITS_PER_ENTRY: f64 = 3.5;
}

pub(super) mod mixture {
    /// The fit sees about this many cells at most. Rounding the model loses more than the sampling does.
    pub const MOST_CELLS: usize = 200_000;
    /// Those cells say too little of the members of a larger dimension.
    pub const MOST_MEMBERS: usize = MOST_CELLS / 20;
    /// The limit on components × cells × dimensions, at which the fit takes some three seconds of one core.
    pub const MOST_WORK: usize = 400_000_000;
    /// A component for fewer cells than this is a costly way to store them.
    pub const CELLS_PER_COMPONENT: usize = 8;
    /// About what an entry of a profile takes, zeros included, when rounding costs as much as it saves.
    pub const BYTES_PER_ENTRY: f64 = 0.4;
    /// Gains in log-likelihood below this, per fact and iteration, are lost in the rounding.
    pub const TOLERANCE: f64 = 2e-4;
    pub const MOST_ITERATIONS: usize = 150;
    /// The steps that bisection starts between, in standard deviations of a count whose unit is the mean cell.
    pub const STEPS: [f64; 2] = [0.125, 16.0];
    /// These find the step to within 1%.
    pub const BISECTIONS: usize = 9;
    /// The cells of one parallel task, whose codes then stay in the first cache.
    pub const BATCH: usize = 1024;
}

pub(super) mod trials {
    /// Queries are made until their exact answers have read this many cells, about a second's work, within the range
    /// that follows.
    pub const CELLS_READ: usize = 200_000_000;
    pub const QUERIES: [usize; 2] = [150, 600];
    /// Two models are compared this many queries at a time, until one leads by this many standard errors. That is
    /// more than the usual two, since the lead is looked at many times.
    pub const ROUND: usize = 24;
    pub const CLEAR: f64 = 3.0;
    /// A query that groups by a dimension of more members is judged on a sample of about this many.
    pub const JUDGED_MEMBERS: usize = 4096;
    /// No NMF gets down to the noise itself, so errors of up to this multiple leave it next to nothing to gain.
    pub const NEAR_NOISE: f64 = 1.25;
    /// Exact answers of up to this many groups are remembered, and estimates of many more than this are not made.
    pub const SMALL_ANSWER: usize = 10_000;
    pub const HUGE_ANSWER: usize = 1_000_000;
    /// A dimension with fewer members is taken to be ordered, as hours and months are, and is filtered by a range.
    pub const FEW_MEMBERS: usize = 30;
}

pub(super) mod outline {
    /// A sample's noise makes its margins cost more than the table's, so this many times the bytes are chosen.
    pub const SURPLUS: f64 = 1.4;
    /// The codes read and the numbers added for each row, at about a nanosecond each. It allows all pairs of 15 dimensions.
    pub const MOST_WORK_PER_ROW: usize = 700;
    /// About what the error bars of the facts take, and those of each measure.
    pub const BARS_BYTES: [usize; 2] = [800, 150];
}
