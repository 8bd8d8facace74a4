//! A marginal of any size, a bounded piece at a time.

use std::sync::Arc;

use crate::estimator::Estimator;
use crate::synopsis::Synopsis;
use crate::table::{Cells, Request};
use crate::{Control, Error, Result};

/// A piece has at most this many codes and totals, unless that leaves it fewer than [`FEWEST_ROWS`].
const VALUES_PER_PIECE: usize = 1 << 20;
const FEWEST_ROWS: usize = 1024;

/// An iterator over disjoint parts of a marginal. It gives at least one, and some may be empty.
#[derive(Debug, Clone)]
pub struct Pieces {
    synopsis: Arc<Synopsis>,
    shape: Vec<usize>,
    /// Requests still to answer, each with the first class of each of its axes. The last comes first.
    pending: Vec<(Request, Vec<u32>)>,
    max_cells: usize,
    spent: f64,
    control: Control,
}

impl Pieces {
    /// The iterator fails once it has looked at more than `max_cells` cells.
    pub fn new(synopsis: Arc<Synopsis>, request: Request, max_cells: usize) -> Self {
        let (shape, firsts) = (request.shape(), vec![0; request.axes.len()]);
        Self {
            synopsis,
            shape,
            pending: vec![(request, firsts)],
            max_cells,
            spent: 0.0,
            control: Control::default(),
        }
    }

    /// Lets `control` stop the models that are fitted for the answer, and bound their memory.
    pub fn under(self, control: Control) -> Self {
        Self { control, ..self }
    }

    pub fn control(&self) -> &Control {
        &self.control
    }

    /// Fails at once if the iterator may fail later for its size. Gives a bound on the rows to come.
    ///
    /// The floor is no help here: facts spread so thinly that it hides most of them make no useful answer.
    pub fn check_size(&self) -> Result<f64> {
        let rows = |request: &Request| {
            self.synopsis.rows_at_most(&Request { floor: 0.0, ..request.clone() }, &self.control)
        };
        let rows = self.pending.iter().map(|(request, _)| rows(request)).sum();
        self.within_limit(rows).map(|()| rows)
    }

    fn within_limit(&self, cells: f64) -> Result<()> {
        if cells > self.max_cells as f64 {
            return Err(Error::TooLarge(format!(
                "the query tells apart {:.3e} combinations of members, and the limit is {}. Use fewer \
                 dimensions, filter or coarsen them, or raise synopsis.max_cells",
                self.shape.iter().map(|&classes| classes as f64).product::<f64>(),
                self.max_cells
            )));
        }
        Ok(())
    }
}

/// A part of a marginal that is yet to be worked out, on any thread.
#[derive(Debug)]
pub struct Piece {
    synopsis: Arc<Synopsis>,
    shape: Vec<usize>,
    request: Request,
    /// The first class of each axis.
    firsts: Vec<u32>,
    control: Control,
}

impl Piece {
    pub fn cells(self) -> Result<Cells> {
        let mut cells = self.synopsis.marginal(&self.request, &self.control)?;
        for (codes, first) in cells.codes.iter_mut().zip(self.firsts).filter(|(_, first)| *first > 0) {
            codes.iter_mut().for_each(|code| *code += first);
        }
        Ok(Cells { shape: self.shape, ..cells })
    }
}

impl Iterator for Pieces {
    type Item = Result<Piece>;

    fn next(&mut self) -> Option<Self::Item> {
        let (mut request, firsts) = self.pending.pop()?;
        let most_rows = (VALUES_PER_PIECE / (request.axes.len() + 1)).max(FEWEST_ROWS) as f64;
        loop {
            let rows = self.synopsis.rows_at_most(&request, &self.control);
            // An exact answer is no larger than the stored margin that gives it.
            let small = rows <= most_rows || self.synopsis.is_exact(&request);
            let Some(split) = request.axes.iter().position(|axis| !small && axis.classes > 1) else {
                self.spent += rows;
                let piece = Piece {
                    synopsis: Arc::clone(&self.synopsis),
                    shape: self.shape.clone(),
                    request,
                    firsts,
                    control: self.control.clone(),
                };
                return Some(
                    self.within_limit(self.spent).inspect_err(|_| self.pending.clear()).map(|()| piece),
                );
            };
            let (mut upper, mut upper_firsts) = (request.clone(), firsts.clone());
            let (classes, middle) = (request.axes[split].classes, request.axes[split].classes / 2);
            request.axes[split].narrow(0..middle);
            upper.axes[split].narrow(middle..classes);
            upper_firsts[split] += middle as u32;
            self.pending.push((upper, upper_firsts));
        }
    }
}
