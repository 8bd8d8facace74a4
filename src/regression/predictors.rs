//! The right-hand side of a regression, and the names of the columns that it makes.

use arrow::array::ArrayRef;
use arrow::util::display::array_value_to_string;
use datafusion::common::{Result, resources_err};
use datafusion::logical_expr::Expr;
use itertools::{Itertools, izip};
use synopsis_numerics::glm::{Product, Variable};

/// An expression over columns that are not qualified.
#[derive(Debug, Clone)]
pub(crate) struct Predictor {
    pub name: String,
    pub expr: Expr,
    /// Whether each value gets an indicator.
    pub is_factor: bool,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Predictors {
    pub variables: Vec<Predictor>,
    /// Each term's variables.
    pub terms: Vec<Vec<usize>>,
}

impl Predictors {
    /// Leaves out the variables that are in no term.
    pub fn new(variables: Vec<Predictor>, mut terms: Vec<Vec<usize>>) -> Self {
        let used = terms.iter().flatten().copied().sorted().dedup().collect_vec();
        terms.iter_mut().flatten().for_each(|variable| *variable = used.partition_point(|u| u < variable));
        Self { variables: used.iter().map(|&variable| variables[variable].clone()).collect(), terms }
    }

    /// A term for each variable.
    pub fn main_effects(variables: Vec<Predictor>) -> Self {
        Self { terms: (0..variables.len()).map(|variable| vec![variable]).collect(), variables }
    }

    pub fn numbers(&self) -> impl Iterator<Item = &Predictor> {
        self.variables.iter().filter(|variable| !variable.is_factor)
    }

    pub fn factors(&self) -> impl Iterator<Item = &Predictor> {
        self.variables.iter().filter(|variable| variable.is_factor)
    }

    fn position(&self, variable: usize) -> Variable {
        let factors = self.variables[..variable].iter().filter(|earlier| earlier.is_factor).count();
        match self.variables[variable].is_factor {
            true => Variable::Factor(factors),
            false => Variable::Number(variable - factors),
        }
    }

    /// The terms, over [`Self::numbers`] and [`Self::factors`].
    pub fn products(&self) -> Vec<Product> {
        let positions = |term: &Vec<usize>| term.iter().map(|&variable| self.position(variable)).collect();
        Product::coded(&self.terms.iter().map(positions).collect_vec())
    }

    /// The name that R gives to the intercept and to each column, such as `sexMale:age`. `values` has each
    /// factor's values in order. More than `most` columns are an error.
    pub fn names(&self, values: &[ArrayRef], most: usize) -> Result<Vec<String>> {
        let (products, levels) = (self.products(), values.iter().map(|values| values.len()).collect_vec());
        if products.iter().map(|product| product.width(&levels)).fold(1, usize::saturating_add) > most {
            let widest = izip!(self.factors(), &levels).max_by_key(|&(_, levels)| levels);
            let remedy = widest
                .map_or("Use fewer predictors".into(), |(f, _)| format!("Group the values of {}", f.name));
            return resources_err!(
                "the model has more than {most} terms. {remedy}, or raise synopsis.max_terms"
            );
        }
        let mut names = vec!["(Intercept)".to_string()];
        for (term, product) in izip!(&self.terms, products) {
            for column in 0..product.width(&levels) {
                let mut own = product.levels_of(column, &levels).into_iter();
                let mut parts = vec![];
                for &variable in term {
                    let level = match self.position(variable) {
                        Variable::Factor(f) => {
                            own.next().map(|level| array_value_to_string(&values[f], level))
                        }
                        Variable::Number(_) => None,
                    };
                    parts.push(
                        self.variables[variable].name.clone() + &level.transpose()?.unwrap_or_default(),
                    );
                }
                names.push(parts.join(":"));
            }
        }
        Ok(names)
    }
}
