//! Pictures of a cube: its components' profiles side by side, and the deviance against the compression of
//! each model that its search tried. They are Figures 1 and 2 of the cube paper.

use std::fmt::Write;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::Float64Type;
use datafusion::common::TableReference;
use futures::TryStreamExt;
use itertools::Itertools;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::session::Session;
use crate::util::quote::quoted_table;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// What is drawn of a large model: its heaviest components, and the members that stand out most in those.
const COMPONENTS: usize = 6;
const DIMENSIONS: usize = 12;
const MEMBERS: usize = 12;
const LABEL_WIDTH: usize = 27;
const BAR_WIDTH: usize = 9;

/// The lines of the picture, from the top.
struct Profiles {
    weights: Vec<f64>,
    lines: Vec<Line>,
    /// What was left out, if anything.
    footnote: String,
}

enum Line {
    Dimension(String),
    /// Its probability in each component, and the largest that is drawn for its dimension.
    Member(String, Vec<f64>, f64),
}

async fn fetch(session: &mut Session, sql: &str) -> Result<RecordBatch> {
    let stream = session.sql(sql, vec![]).await?.stream;
    Ok(concat_batches(&stream.schema(), &stream.try_collect::<Vec<_>>().await?)?)
}

fn numbers(batch: &RecordBatch, column: usize) -> &[f64] {
    batch.column(column).as_primitive::<Float64Type>().values()
}

impl Profiles {
    async fn of(cube: &str, session: &mut Session) -> Result<Self> {
        let all = fetch(
            session,
            &format!("SELECT max(weight) FROM cube_profiles({cube}) GROUP BY component ORDER BY component"),
        )
        .await?;
        let weights = numbers(&all, 0).iter().copied().take(COMPONENTS).collect_vec();
        // With no filter to spread it over threads, the rows come component by component, in the members' order.
        let sql = format!("SELECT dimension, member, probability FROM cube_profiles({cube})");
        let each = fetch(session, &format!("SELECT CAST(count(*) AS DOUBLE) FROM ({sql})")).await?;
        let each = numbers(&each, 0)[0] as usize / all.num_rows();
        let rows = fetch(session, &format!("{sql} LIMIT {}", each * weights.len())).await?;
        let (names, members) = (
            rows.column(0).as_string::<i32>(),
            rows.column(1).as_string::<i32>().iter().take(each).collect_vec(),
        );
        let profile = |row: usize| numbers(&rows, 2)[row..].iter().copied().step_by(each).collect_vec();
        let peak = |row: &usize| profile(*row).into_iter().fold(0.0, f64::max);

        let (dimensions, mut lines) = ((0..each).chunk_by(|&row| names.value(row)), vec![]);
        let dimensions = dimensions.into_iter().map(|(name, rows)| (name, rows.collect_vec())).collect_vec();
        for (name, rows) in dimensions.iter().take(DIMENSIONS) {
            // Each component nominates its likeliest members in turn.
            let likeliest = |m: usize| {
                rows.iter().copied().k_largest_by(MEMBERS, |&a, &b| profile(a)[m].total_cmp(&profile(b)[m]))
            };
            let nominees =
                (0..weights.len()).flat_map(|m| likeliest(m).enumerate()).sorted_by_key(|&(rank, _)| rank);
            let shown = nominees.map(|(_, row)| row).unique().take(MEMBERS).sorted().collect_vec();
            let part = if shown.len() < rows.len() {
                format!(" ({} of {})", shown.len(), rows.len())
            } else {
                String::new()
            };
            lines.push(Line::Dimension(label(name) + &part));
            let largest = shown.iter().map(peak).fold(f64::MIN_POSITIVE, f64::max);
            lines.extend(
                shown
                    .iter()
                    .map(|&row| Line::Member(label(members[row].unwrap_or("NULL")), profile(row), largest)),
            );
        }
        let left_out =
            [(weights.len(), all.num_rows(), "components"), (DIMENSIONS, dimensions.len(), "dimensions")];
        let left_out = left_out.iter().filter(|(shown, all, _)| shown < all);
        let footnote =
            left_out.map(|(shown, all, what)| format!("The first {shown} of {all} {what}.")).join(" ");
        Ok(Self { weights, lines, footnote })
    }

    fn members(&self) -> impl Iterator<Item = &str> {
        self.lines
            .iter()
            .filter_map(|line| if let Line::Member(name, ..) = line { Some(name.as_str()) } else { None })
    }

    /// Where a component's bars start.
    fn left(&self, component: usize) -> i32 {
        let width = |name: &str| name.width() + name.chars().filter(|c| c.is_uppercase()).count() / 2;
        LETTER_PIXELS * (self.members().map(width).fold(12, usize::max) as i32 + 3)
            + COLUMN_PIXELS * component as i32
    }

    fn heading(&self, component: usize) -> String {
        format!("#{} {:.0}%", component + 1, 100.0 * self.weights[component])
    }
}

/// A name of at most [`LABEL_WIDTH`] columns, with nothing in it that a terminal would obey. It loses its
/// middle, since long names often differ only at the end.
fn label(name: &str) -> String {
    let printable = || name.chars().map(|c| if c.is_control() { '\u{fffd}' } else { c });
    if name.width() <= LABEL_WIDTH {
        return printable().collect();
    }
    let half = || {
        let mut width = 0;
        move |c: &char| {
            width += c.width().unwrap_or(1);
            2 * width < LABEL_WIDTH
        }
    };
    let end = printable().rev().take_while(half()).collect_vec();
    printable().take_while(half()).chain(['…']).chain(end.into_iter().rev()).collect()
}

/// The profiles as text.
pub async fn in_terminal(cube: &str, session: &mut Session) -> Result<String> {
    let profiles = Profiles::of(&as_sql(cube), session).await?;
    let width = profiles.members().map(str::width).max().unwrap_or(0) + 2;
    let headings = (0..profiles.weights.len()).map(|m| format!("{:1$}", profiles.heading(m), BAR_WIDTH + 5));
    let mut text = format!("{:width$} {}\n", "", headings.format(" "));
    for line in &profiles.lines {
        match line {
            Line::Dimension(name) => writeln!(text, "{name}")?,
            Line::Member(name, profile, largest) => {
                let bar = |&probability: &f64| {
                    let eighths = (probability / largest * (8 * BAR_WIDTH) as f64).round() as usize;
                    let bar = "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
                    format!("{:3.0}% {bar:BAR_WIDTH$}", 100.0 * probability)
                };
                writeln!(
                    text,
                    "  {name}{:1$} {2}",
                    "",
                    width - 2 - name.width(),
                    profile.iter().map(bar).format(" ")
                )?;
            }
        }
    }
    Ok((text + &profiles.footnote).lines().map(str::trim_end).join("\n"))
}

const LINE_HEIGHT: i32 = 17;
/// About what a column of a name takes. Capitals take more, so they are counted one and a half times.
const LETTER_PIXELS: i32 = 8;
const COLUMN_PIXELS: i32 = 120;
const SEARCH_PIXELS: (i32, i32) = (560, 340);
const COLOURS: [RGBColor; COMPONENTS] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// The picture as SVG. A cube that has no profiles gets the search alone.
pub async fn svg(cube: &str, session: &mut Session) -> Result<String> {
    let cube = as_sql(cube);
    let sql = format!(
        "SELECT 100 * df / (df + 1 + parameters), g2, model, chosen FROM cube_search({cube}) ORDER BY parameters, g2"
    );
    let search = fetch(session, &sql).await?;
    let profiles = Profiles::of(&cube, session).await.ok();
    let (width, height) = profiles.as_ref().map_or((0, 0), |profiles| {
        (profiles.left(profiles.weights.len()), LINE_HEIGHT * (profiles.lines.len() as i32 + 4))
    });

    let mut svg = String::new();
    {
        let size = ((width + SEARCH_PIXELS.0) as u32, height.max(SEARCH_PIXELS.1) as u32);
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        let (left, right) = page.split_horizontally(width);
        profiles.iter().try_for_each(|profiles| draw_profiles(profiles, &left))?;
        draw_search(&search, &right.split_vertically(SEARCH_PIXELS.1).0)?;
        page.present()?;
    }
    Ok(svg)
}

fn font(style: FontStyle, side: HPos) -> TextStyle<'static> {
    TextStyle::from(("sans-serif", 15, style).into_font()).pos(Pos::new(side, VPos::Center))
}

fn draw_profiles(profiles: &Profiles, area: &Area) -> Result<()> {
    let (plain, bold) = (font(FontStyle::Normal, HPos::Left), font(FontStyle::Bold, HPos::Left));
    for component in 0..profiles.weights.len() {
        area.draw_text(&profiles.heading(component), &bold, (profiles.left(component), LINE_HEIGHT))?;
    }
    let mut y = LINE_HEIGHT;
    for line in &profiles.lines {
        y += LINE_HEIGHT;
        match line {
            Line::Dimension(name) => area.draw_text(name, &bold, (10, y))?,
            Line::Member(name, profile, largest) => {
                area.draw_text(
                    name,
                    &font(FontStyle::Normal, HPos::Right),
                    (profiles.left(0) - LETTER_PIXELS, y),
                )?;
                for (component, probability) in profile.iter().enumerate() {
                    let (x, length) = (
                        profiles.left(component),
                        (probability / largest * f64::from(COLUMN_PIXELS - 45)).round() as i32,
                    );
                    area.draw(&Rectangle::new(
                        [(x, y - 6), (x + length, y + 6)],
                        COLOURS[component].filled(),
                    ))?;
                    area.draw_text(&format!("{:.0}%", 100.0 * probability), &plain, (x + length + 4, y))?;
                }
            }
        }
    }
    Ok(area.draw_text(&profiles.footnote, &plain, (10, y + LINE_HEIGHT + 6))?)
}

/// The line joins the models that no smaller one beats.
fn draw_search(search: &RecordBatch, area: &Area) -> Result<()> {
    let points = numbers(search, 0).iter().zip(numbers(search, 1)).map(|(&x, &y)| (x, y)).collect_vec();
    let range = |values: &[f64]| {
        let (low, high) =
            values.iter().copied().filter(|x| x.is_finite()).minmax().into_option().unwrap_or_default();
        let margin = if high > low { (high - low) / 10.0 } else { 1.0 };
        low - margin..high + margin
    };
    let (across, up) = (range(numbers(search, 0)), range(numbers(search, 1)));
    let middle = across.start.midpoint(across.end);
    let mut chart = ChartBuilder::on(area);
    chart
        .margin(15)
        .x_label_area_size(40)
        .y_label_area_size(35 + LETTER_PIXELS * format!("{:.1}", up.end).len() as i32);
    let mut chart = chart.build_cartesian_2d(across, up)?;
    let mut mesh = chart.configure_mesh();
    mesh.x_desc("compression, %").y_desc("deviance G²").label_style(("sans-serif", 15));
    mesh.x_labels(5).y_labels(6).max_light_lines(0).draw()?;

    let drawn = || points.iter().copied().filter(|(x, y)| x.is_finite() && y.is_finite());
    let mut least = f64::INFINITY;
    let frontier = drawn().filter(|&(_, g2)| {
        least = least.min(g2);
        g2 == least
    });
    chart.draw_series(LineSeries::new(frontier, COLOURS[0]))?;
    chart.draw_series(drawn().map(|point| Circle::new(point, 3, COLOURS[0].filled())))?;
    let chosen =
        search.column(3).as_boolean().values().set_indices().filter(|&row| drawn().contains(&points[row]));
    chart.draw_series(chosen.map(|row| {
        let name = label(search.column(2).as_string::<i32>().value(row));
        // The line rises to the right, so these corners are clear of it.
        let (shift, side) =
            if points[row].0 > middle { ((-8, -14), HPos::Right) } else { ((8, 14), HPos::Left) };
        EmptyElement::at(points[row])
            + Circle::new((0, 0), 5, COLOURS[1].filled())
            + Text::new(name, shift, font(FontStyle::Bold, side))
    }))?;
    Ok(())
}

/// A table's name, which stays a name whatever it holds.
pub(crate) fn as_sql(name: &str) -> String {
    quoted_table(&TableReference::parse_str(name))
}
