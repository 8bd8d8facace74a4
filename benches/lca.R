# Fits poLCA to a survey in a CSV file, from one random start, and prints its seconds and log-likelihood.
suppressMessages(library(poLCA))
arguments <- commandArgs(trailingOnly = TRUE)
survey <- read.csv(arguments[1])
model <- as.formula(paste0("cbind(", paste(names(survey), collapse = ", "), ") ~ 1"))
set.seed(1)
time <- system.time(
  fit <- poLCA(model, survey, nclass = as.integer(arguments[2]), na.rm = FALSE, verbose = FALSE)
)
cat(time[["elapsed"]], time[["user.self"]] + time[["sys.self"]], sprintf("%.4f", fit$llik), fit$numiter, "\n")
