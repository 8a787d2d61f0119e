# The R side of rose_py.r. Everything arrives as values: no user's text is parsed.
local({
  # A formula's tree becomes a call. A node is list(kind, value, args, operators).
  build_call <- function(node) {
    value <- node[[2]]
    args <- lapply(node[[3]], build_call)
    names(args) <- vapply(node[[3]],
                          function(arg) if (arg[[1]] == "keyword") arg[[2]] else "", "")
    if (node[[1]] == "constant" && value %in% c("TRUE", "FALSE", "NA")) return(as.logical(value))
    if (node[[1]] == "constant" && value == "Inf") return(Inf)
    switch(node[[1]],
      keyword = args[[1]],
      name = , dot = , constant = as.name(value),
      number = as.numeric(value),
      text = value,
      call = , unary = as.call(c(as.name(value), args)),
      chain = Reduce(function(left, i) call(node[[4]][[i]], left, args[[i + 1]]),
                     seq_along(node[[4]]), args[[1]]))
  }

  # The user's RNG state is restored on exit.
  with_seed <- function(seed, sample_kind, code) {
    kinds <- RNGkind()
    state <- get0(".Random.seed", globalenv(), inherits = FALSE)
    on.exit({
      suppressWarnings(do.call(RNGkind, as.list(kinds)))
      if (is.null(state)) rm(".Random.seed", envir = globalenv())
      else assign(".Random.seed", state, globalenv())
    })
    suppressWarnings(set.seed(seed, "Mersenne-Twister", "Inversion", sample_kind))
    suppressMessages(suppressWarnings(code))
  }

  # One scoring step from the estimates, without each cluster in turn.
  compute_jackknife_covariance <- function(fit, clusters) {
    estimates <- na.omit(coef(fit))
    x <- model.matrix(fit)[, names(estimates), drop = FALSE]
    steps <- sapply(unique(clusters), function(cluster) {
      weights <- fit$prior.weights * (clusters != cluster)
      refit <- glm.fit(x, fit$y, weights, start = estimates, offset = fit$offset,
                       family = binomial(), control = list(maxit = 1))
      coef(refit) - estimates
    })
    cluster_count <- length(unique(clusters))
    tcrossprod(matrix(steps, ncol = cluster_count)) * (cluster_count - 1) / cluster_count
  }

  # What R's users would run for the functions that ROSE lacks.
  counterparts <- list(
    roc.test = function(response, a, b) {
      compute_roc <- function(score) pROC::roc(response, score, levels = c(0, 1), direction = "<")
      test <- pROC::roc.test(compute_roc(a), compute_roc(b), method = "delong", paired = TRUE)
      list(auc_a = test$estimate[[1]], auc_b = test$estimate[[2]],
           statistic = test$statistic, pvalue = test$p.value)
    },

    case.control.logit = function(formula, data, design, bias, weights = NULL, groups = NULL,
                                  dropped = c(0, 0)) {
      control <- list(epsilon = 1e-12, maxit = 200)
      fit_with <- function(fitter, ...) {
        do.call(fitter, list(formula, data = data, weights = weights, ...))
      }
      if (design == "matched") {
        fit <- do.call(survival::clogit, list(formula, data, eps = 1e-12, toler.chol = 1e-14),
                       envir = environment(formula))
      } else if (design == "survey") {
        # A stratum's size includes its `dropped` cases or controls. Each gets a placeholder row,
        # which subset() then leaves out of the fit.
        is_stratified <- is.null(groups) || groups[[2]]
        units <- if (is.null(groups)) seq_len(nrow(data)) else groups[[1]]
        placeholders <- rep(match(c(1, 0), data$class), dropped * is_stratified)
        rows <- c(seq_len(nrow(data)), placeholders)
        survey_design <- survey::svydesign(
          c(units, max(units) + seq_along(placeholders)), weights = weights[rows],
          data = data[rows, , drop = FALSE], strata = if (is_stratified) data$class[rows])
        survey_design <- subset(survey_design, seq_along(rows) <= nrow(data))
        fit <- survey::svyglm(formula, survey_design, family = quasibinomial,
                              epsilon = 1e-12, maxit = 200)
      } else if (bias != "none") {
        type <- if (bias == "firth") "AS_mean" else "correction"
        fit <- fit_with(glm, family = binomial, method = brglm2::brglmFit,
                        control = c(control, type = type))
        if (bias == "firth" && !fit$converged) stop("brglm2 did not converge")
      } else {
        # glm's covariance lags one iteration, so restart from the estimates.
        fit <- fit_with(glm, family = binomial)
        for (restart in 1:2) {
          start <- replace(coef(fit), is.na(coef(fit)), 0)
          fit <- fit_with(glm, family = binomial, start = start)
        }
      }
      covariance <- if (design %in% c("matched", "survey")) {
        vcov(fit)
      } else if (!is.null(groups) && groups[[3]] == "jackknife") {
        compute_jackknife_covariance(fit, groups[[1]])
      } else if (!is.null(groups)) {
        sandwich::vcovCL(fit, cluster = groups[[1]], type = "HC0")
      } else if (design == "weighting") {
        sandwich::vcovHC(fit, type = "HC0")
      } else {
        vcov(fit, complete = FALSE)
      }
      list(params = na.omit(coef(fit)), bse = sqrt(diag(covariance)))
    }
  )

  list(
    has_rose = function() requireNamespace("ROSE", quietly = TRUE),

    get_versions = function() paste0("R ", getRversion(), ", ROSE ", packageVersion("ROSE")),

    # Text becomes a factor as read.csv would make it, in the order of R's own locale.
    build_column = function(codes, labels, type) {
      values <- labels[replace(codes, codes == 0L, NA)]
      switch(type,
        text = factor(values, exclude = NA_character_),
        logical = values == "True",
        Date = structure(as.numeric(values), class = "Date"),
        factor(values, labels, exclude = NA_character_, ordered = type == "ordered"))
    },

    # Returns the result's numeric fields, or R's error message.
    call_function = function(name, arguments, tree, seed, sample_kind) {
      scope <- list2env(list(ns = splines::ns, bs = splines::bs), parent = globalenv())
      if (identical(arguments$design, "matched")) {
        for (helper in c("coxph", "Surv", "strata")) {
          scope[[helper]] <- getExportedValue("survival", helper)
        }
      }
      if (length(tree)) {
        arguments$formula <- eval(call("~", build_call(tree[[1]]), build_call(tree[[2]])), scope)
        arguments$data <- scope$rows <- as.data.frame(arguments$data)
      }
      # ovun.sample finds its arguments only as values, and ROSE.eval its data only by name.
      if (name == "ROSE.eval") {
        arguments$data <- quote(rows)
        if (is.null(arguments$control.learner)) {
          arguments[c("learner", "control.learner")] <- list(quote(glm), list(family = binomial))
        } else {
          scope$rpart <- rpart::rpart
          arguments[c("learner", "extr.pred")] <- list(quote(rpart), function(matrix) matrix[, 2])
        }
      }
      fun <- if (name %in% names(counterparts)) counterparts[[name]]
             else getExportedValue("ROSE", name)
      tryCatch({
        result <- with_seed(seed, sample_kind, do.call(fun, arguments, envir = scope))
        if (is.null(result$data)) return(Filter(is.numeric, unclass(result)))
        # A label is returned as the index of its first row, which is independent of level order.
        encode_column <- function(sampled, original) {
          if (is.numeric(original)) return(as.numeric(sampled))
          as.numeric(match(as.character(sampled), as.character(original)))
        }
        Map(encode_column, result$data, scope$rows[names(result$data)])
      }, error = conditionMessage)
    }
  )
})
