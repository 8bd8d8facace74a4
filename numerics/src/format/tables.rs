//! Codes one sparse table against its *faces*: the parts of it that earlier margins hold.
//!
//! 1. The *parent* is a face that lacks only one dimension. Rows are coded under each of its cells in turn.
//! 2. In a dense table, every member of that dimension gets its facts, often 0, unless another face rules it out.
//! 3. In a sparse one, the members are listed. Without a parent, so are those of each dimension under the ones before.
//! 4. The cells that have facts get their value columns.

use std::borrow::Cow;

use itertools::{Itertools, izip};

use super::coder::Coder;
use super::predictor::{Contexts, Kind, half_octaves};
use super::values::{Column, extremes};
use crate::Result;
use crate::base::error::require;
use crate::table::rake::Target;
use crate::table::{Cells, Entry, GroupIds, Value, ValueColumn, select, take};

/// A table is dense if it has at most this many possible cells, in all and for each of its rows.
pub(crate) const MOST_POSSIBLE: usize = 1 << 21;
pub(super) const POSSIBLE_PER_ROW: usize = 256;

pub(super) struct Face {
    /// Which of the table's columns it has.
    pub columns: Vec<usize>,
    /// For each of those that it has at a coarser level, its member for each of the table's.
    pub levels: Vec<Option<Vec<u32>>>,
    pub cells: Cells,
}

impl Face {
    /// Whether its columns are the table's own.
    fn is_plain(&self) -> bool {
        self.levels.iter().all(Option::is_none)
    }
}

/// A face, with the ids of the table's rows and of its own on one scale.
struct Matched<'a> {
    cells: &'a Cells,
    rows: GroupIds,
    own: GroupIds,
}

pub(super) fn is_dense(rows: usize, parent_rows: usize, members: usize) -> bool {
    parent_rows.saturating_mul(members) <= MOST_POSSIBLE.min(rows.saturating_mul(POSSIBLE_PER_ROW))
}

/// The cells of the table that `entry` describes, in a cube of this shape.
pub(super) fn table(
    coder: &mut Coder,
    entry: &Entry,
    shape: &[usize],
    faces: &[Face],
    given: Option<&Cells>,
) -> Result<Cells> {
    let (shape, width) = (entry.dimensions.iter().map(|&d| shape[d]).collect_vec(), entry.dimensions.len());
    // A table that a face already has takes only its value columns.
    let same = faces.iter().find(|face| face.is_plain() && face.columns.len() == width);
    let is_same = |face: &&Face| {
        given.is_some_and(|cells| cells.codes == face.cells.codes && cells.facts == face.cells.facts)
    };
    if let Some(face) =
        same.filter(|face| coder.decide(Contexts::plain(Kind::Determined), 0, 2.0, is_same(face)))
    {
        let cells =
            Cells { shape, codes: face.cells.codes.clone(), facts: face.cells.facts.clone(), values: vec![] };
        let matched = faces.iter().map(|face| Matched::new(&cells, face)).collect_vec();
        return with_values(coder, cells, entry, &matched, given);
    }
    let lacks = |face: &Face| (0..width).find(|column| !face.columns.contains(column)).unwrap_or(0);
    let parent = faces
        .iter()
        .filter(|face| face.is_plain() && face.columns.len() + 1 == width)
        .min_by_key(|face| shape[lacks(face)]);
    // Margins that contradict each other are stored too, by listing.
    let parent = parent.filter(|face| {
        coder.decide(
            Contexts::plain(Kind::Determined),
            0,
            2.0,
            given.is_some_and(|cells| cells.margin(&face.columns).codes == face.cells.codes),
        )
    });
    let order = parent.map_or((0..width).collect_vec(), |face| [&face.columns[..], &[lacks(face)]].concat());
    let given = given.map(|cells| sorted_by(cells, &order));
    let given = given.as_ref();

    let mut cells = Cells { shape, codes: vec![vec![]; width], ..Cells::default() };
    let dense = match parent {
        Some(parent) if is_dense(entry.rows, parent.cells.len(), cells.shape[lacks(parent)]) => {
            dense(coder, &mut cells, parent, lacks(parent), faces, given)?
        }
        _ => None,
    };
    let matched = match dense {
        Some(matched) => matched,
        None => {
            list(coder, &mut cells, entry.rows, &order, parent, given)?;
            let matched = faces.iter().map(|face| Matched::new(&cells, face)).collect_vec();
            let facts = column(entry.rows, &matched, None, None);
            cells.facts = facts.code(coder, given.map(|cells| &cells.facts[..]))?;
            matched
        }
    };
    let cells = with_values(coder, cells, entry, &matched, given)?;
    Ok(if order.is_sorted() { cells } else { sorted_by(&cells, &Vec::from_iter(0..width)) })
}

fn with_values(
    coder: &mut Coder,
    mut cells: Cells,
    entry: &Entry,
    matched: &[Matched],
    given: Option<&Cells>,
) -> Result<Cells> {
    require(cells.len() == entry.rows, "a margin has another size than it says")?;
    for &value in &entry.values {
        let given = given.and_then(|cells| Some(&cells.column(value)?.data[..]));
        let counts = cells.column(Value::Count(value.measure())).map_or(&cells.facts, |column| &column.data);
        let is_facts = matches!(value, Value::Count(_)) && coder.choice(given == Some(&cells.facts[..]));
        let data = if is_facts {
            cells.facts.clone()
        } else if value.is_extreme() {
            extremes(coder, value, &cells.facts, given)?
        } else {
            column(cells.len(), matched, Some(value), Some(counts)).code(coder, given)?
        };
        cells.values.push(ValueColumn { value, data });
    }
    coder.spend(0, 0).map(|()| cells)
}

fn sorted_by(cells: &Cells, columns: &[usize]) -> Cells {
    cells.take(&cells.ranks(columns.iter().copied()).examples())
}

fn column<'a>(
    rows: usize,
    faces: &'a [Matched],
    value: Option<Value>,
    weights: Option<&'a [f64]>,
) -> Column<'a> {
    let target = |face: &'a Matched| {
        let data = value.map_or(Some(&face.cells.facts), |value| Some(&face.cells.column(value)?.data))?;
        Some(Target { groups: &face.rows, totals: face.own.sum(data) })
    };
    Column { rows, faces: faces.iter().filter_map(target).collect(), weights }
}

impl<'a> Matched<'a> {
    /// `cells` need only have their codes.
    fn new(cells: &Cells, face: &'a Face) -> Self {
        let column = |(&column, level): (&usize, &Option<Vec<u32>>)| {
            level
                .as_ref()
                .map_or(Cow::from(&cells.codes[column]), |map| take(map, &cells.codes[column]).into())
        };
        let columns = izip!(&face.columns, &face.levels).map(column).collect_vec();
        let ours =
            izip!(&columns, &face.cells.shape).map(|(codes, &members)| (&codes[..], members)).collect_vec();
        let theirs = face.cells.columns(0..columns.len());
        let [rows, own] = GroupIds::shared((cells.codes[0].len(), &ours), (face.cells.len(), &theirs));
        Self { cells: &face.cells, rows, own }
    }
}

/// Fills in the codes and facts of `cells`, unless a face rules out one of the given ones.
fn dense<'a>(
    coder: &mut Coder,
    cells: &mut Cells,
    parent: &Face,
    last: usize,
    faces: &'a [Face],
    given: Option<&Cells>,
) -> Result<Option<Vec<Matched<'a>>>> {
    let members = cells.shape[last];
    for (&column, codes) in izip!(&parent.columns, &parent.cells.codes) {
        cells.codes[column] = codes.iter().flat_map(|&code| std::iter::repeat_n(code, members)).collect();
    }
    cells.codes[last] = (0..members as u32).cycle().take(parent.cells.len() * members).collect();
    let mut matched = faces.iter().map(|face| Matched::new(cells, face)).collect_vec();
    let mut rows = Vec::from_iter(0..cells.codes[last].len() as u32);
    for face in &matched {
        let totals = face.own.sum(&face.cells.facts);
        rows = select(rows.into_iter(), |row| totals[face.rows.of_row[row as usize] as usize] > 0.0);
    }
    let keep = |cells: &mut Cells, matched: &mut [Matched], rows: &[u32]| {
        let ids = matched.iter_mut().map(|face| &mut face.rows.of_row);
        cells.codes.iter_mut().chain(ids).for_each(|codes| *codes = take(codes, rows));
    };
    keep(cells, &mut matched, &rows);

    let facts = given.and_then(|given| {
        let all = || 0..given.shape.len();
        let [possible, own] =
            GroupIds::shared((rows.len(), &cells.columns(all())), (given.len(), &given.columns(all())));
        let facts = take(&own.sum(&given.facts), &possible.of_row);
        facts.iter().filter(|&&x| x > 0.0).eq(&given.facts).then_some(facts)
    });
    if !coder.decide(Contexts::plain(Kind::Determined), 0, 2.0, facts.is_some()) {
        return Ok(None);
    }
    let facts = column(rows.len(), &matched, None, None).code(coder, facts.as_deref())?;
    let rows = select(0..facts.len() as u32, |row| facts[row as usize] != 0.0);
    keep(cells, &mut matched, &rows);
    cells.facts = take(&facts, &rows);
    Ok(Some(matched))
}

/// Fills in the codes of `cells` as a trie: column by column in the `order`, the members under each prefix.
fn list(
    coder: &mut Coder,
    cells: &mut Cells,
    rows: usize,
    order: &[usize],
    parent: Option<&Face>,
    given: Option<&Cells>,
) -> Result<()> {
    let known = parent.map_or(0, |face| face.columns.len());
    let mut codes = parent.map_or(vec![], |face| face.cells.codes.clone());
    // For each given row, the first column in which it differs from the row before.
    let differs = |cells: &Cells, row: usize| {
        order.iter().position(|&c| cells.codes[c][row] != cells.codes[c][row - 1]).unwrap_or(0)
    };
    let splits = given.map_or(vec![], |cells| {
        (0..cells.len()).map(|row| if row == 0 { 0 } else { differs(cells, row) }).collect()
    });
    coder.forget(rows);
    for (depth, &column) in order.iter().enumerate().skip(known) {
        let mut children = splits.iter().positions(|&split| split <= depth).peekable();
        let (mut members, mut prefixes) = (vec![], vec![]);
        for prefix in 0..codes.first().map_or(1, Vec::len) {
            let left =
                |by: usize| depth.checked_sub(by).map_or(0, |at| i64::from(codes[at].as_slice()[prefix]));
            let size = parent.map_or(0, |face| half_octaves(face.cells.facts[prefix]));
            let (mut least, mut siblings, mut gap) = (0, 0, 0);
            loop {
                let (at, own) = (depth as i64, if depth == 0 { gap.min(4) } else { least } as i64);
                let contexts = Contexts::new(
                    Kind::Member,
                    [&[at, siblings.min(3), size], &[at, own, left(1)], &[at, own, left(2)]],
                );
                let member =
                    given.zip(children.next()).map_or(0, |(cells, row)| u64::from(cells.codes[column][row]));
                gap = coder.number(contexts, member.wrapping_sub(least));
                let member = least.saturating_add(gap);
                require(
                    member < cells.shape[column] as u64 && members.len() < rows,
                    "a member in its model is out of range",
                )?;
                members.push(member as u32);
                prefixes.push(prefix as u32);
                (least, siblings) = (member + 1, siblings + 1);
                let more = children.peek().is_some_and(|&row| splits[row] == depth);
                let contexts = Contexts::new(
                    Kind::Determined,
                    [
                        &[at, siblings.min(3), size],
                        &[at, if depth == 0 { 0 } else { least as i64 }],
                        &[at, left(1)],
                    ],
                );
                if least == cells.shape[column] as u64
                    || !coder.decide(contexts, 0, if depth == 0 { 4.0 } else { 0.0 }, more)
                {
                    break;
                }
            }
        }
        codes
            .iter_mut()
            .filter(|codes| codes.len() < members.len())
            .for_each(|codes| *codes = take(codes, &prefixes));
        codes.push(members);
    }
    require(codes[0].len() == rows, "a margin has another size than it says")?;
    izip!(order, codes).for_each(|(&column, codes)| cells.codes[column] = codes);
    Ok(())
}
