# R's reference results for the cases that don't call its ROSE. Each returns a list of vectors.
local({
  quiet <- function(code) suppressMessages(suppressWarnings(code))
  tight <- list(epsilon = 1e-14, maxit = 200)
  # Formulas and clogit look these up by name, and their packages are not attached.
  ns <- splines::ns
  strata <- survival::strata
  coxph <- survival::coxph
  Surv <- survival::Surv

  list(
    versions = function() {
      names <- c("ROSE", "pROC", "brglm2", "sandwich", "Zelig", "survival", "survey",
                 "rms", "cutpointr", "rpart", "glmnet")
      c(paste("R", getRversion()),
        paste(names, sapply(names, function(p) format(packageVersion(p)))))
    },

    hacide = function() {
      data(hacide, package = "ROSE", envir = environment())
      list(cls = as.integer(hacide.train$cls) - 1, x1 = hacide.train$x1, x2 = hacide.train$x2)
    },

    # Appendix A of Hirschowitz (2008): ordered factors become their levels counted from 0.
    coil = function() {
      data(ticdata, package = "kernlab", envir = environment())
      lapply(ticdata, function(x) if (is.factor(x)) as.integer(x) - 1 else x)
    },

    stream = function(seed, kind, n, size, p) {
      on.exit(RNGkind(sample.kind = "Rejection"))
      quiet(set.seed(seed, sample.kind = kind))
      list(uniform = runif(3), replaced = sample.int(n, size, TRUE) - 1, normal = rnorm(size),
           successes = sum(rbinom(size, 1, p)), unreplaced = sample.int(n, min(size, n)) - 1,
           after = runif(1))
    },

    proc = function(y, a, b, level) {
      curve <- function(score) pROC::roc(y, score, levels = c(0, 1), direction = "<")
      first <- curve(a)
      test <- quiet(pROC::roc.test(first, curve(b), method = "delong", paired = TRUE))
      list(auc = as.numeric(first$auc), thresholds = first$thresholds,
           true_positive_rate = first$sensitivities, false_positive_rate = 1 - first$specificities,
           ci = as.numeric(quiet(pROC::ci.auc(first, conf.level = level, method = "delong")))[-2],
           statistic = unname(test$statistic), pvalue = test$p.value)
    },

    case_control = function(formula, data, tau, method, bias) {
      formula <- as.formula(formula)
      data <- as.data.frame(data)
      prevalence <- mean(data$y)
      if (method == "weighting" && bias == "king-zeng") {
        fit <- quiet(do.call(Zelig:::relogit, list(formula, data, tau = tau, bias.correct = TRUE,
                                                   case.control = "weighting", control = tight)))
        return(list(params = unname(coef(fit))))
      }
      w <- if (method == "prior") rep(1, nrow(data)) else
        ifelse(data$y == 1, tau / prevalence, (1 - tau) / (1 - prevalence))
      if (bias == "none") {
        fit <- quiet(glm(formula, binomial, data, weights = w, control = tight))
        # glm's covariance lags one iteration, so refit from the estimates.
        fit <- quiet(glm(formula, binomial, data, weights = w, control = tight, start = coef(fit)))
      } else {
        type <- if (bias == "firth") "AS_mean" else "correction"
        fit <- quiet(glm(formula, binomial, data, method = brglm2::brglmFit, type = type,
                         epsilon = 1e-12, maxit = 500))
      }
      params <- unname(coef(fit))
      if (method == "prior") params[1] <- params[1] - (qlogis(prevalence) - qlogis(tau))
      covariance <- if (method == "prior") vcov(fit) else sandwich::vcovHC(fit, type = "HC0")
      list(params = params, bse = unname(sqrt(diag(covariance))))
    },

    formula_fit = function(formula, data, new) {
      bs <- splines::bs
      # A tighter epsilon would also stop glm from seeing redundant columns, so restart it instead.
      start <- NULL
      for (round in 1:3) {
        fit <- quiet(glm(as.formula(formula), binomial, as.data.frame(data), start = start))
        start <- replace(coef(fit), is.na(coef(fit)), 0)
      }
      list(params = unname(na.omit(coef(fit))),
           predicted = unname(quiet(predict(fit, as.data.frame(new), "response"))))
    },

    # The clusters are in the column id, and the sampling weights in w.
    design = function(formula, data, weighted, clustered, contrast) {
      formula <- as.formula(formula)
      data <- as.data.frame(data)
      matched <- "strata" %in% all.names(formula)
      fit_formula <- function(formula) {
        if (matched) return(survival::clogit(formula, data, eps = 1e-12,
                                             toler.chol = 1e-14, iter.max = 50))
        glm(formula, binomial, data, control = tight,
            start = coef(glm(formula, binomial, data, control = tight)))
      }
      droppable <- grep("strata", drop.scope(formula), value = TRUE, invert = TRUE)
      if (weighted) {
        rows <- if (clustered) survey::svydesign(~id, weights = ~w, data = data)
                else survey::svydesign(~1, strata = ~y, weights = ~w, data = data)
        fit <- survey::svyglm(formula, rows, family = quasibinomial, epsilon = 1e-14, maxit = 200)
      } else fit <- fit_formula(formula)
      covariance <- if (clustered && !weighted) sandwich::vcovCL(fit, cluster = data$id) else
        vcov(fit)
      out <- list(params = unname(coef(fit)), bse = unname(sqrt(diag(covariance))))
      if (weighted || clustered) {
        out$drop1 <- sapply(match(droppable, labels(terms(formula))), function(term) {
          in_term <- attr(model.matrix(fit), "assign") == term
          coef(fit)[in_term] %*% solve(covariance[in_term, in_term], coef(fit)[in_term])
        })
      } else {
        compute_deviance <- function(fit) -2 * as.numeric(logLik(fit))
        out$drop1 <- sapply(droppable, function(term)
          compute_deviance(fit_formula(update(formula, paste("~ . -", term)))) -
            compute_deviance(fit))
        # The last coefficient's profile, with it held fixed as an offset.
        x <- model.matrix(fit)
        last <- ncol(x)
        others <- x[, -last, drop = FALSE]
        specials <- c(grep("^(offset|strata)",
                           rownames(attr(terms(formula), "factors")), value = TRUE))
        compute_profile_excess <- function(value) {
          data$others <<- others
          data$held <<- value * x[, last]
          right <- c(if (matched) "others" else "0 + others", "offset(held)", specials)
          compute_deviance(fit_formula(reformulate(right, formula[[2]],
                                                   env = environment(formula)))) -
            compute_deviance(fit) - qchisq(0.95, 1)
        }
        out$limits <- sapply(c(-3, 3), function(side) {
          uniroot(compute_profile_excess,
                  sort(out$params[last] + c(0, side) * out$bse[last]), tol = 1e-11)$root
        })
      }
      if (contrast) {
        out$risks <- sapply(c("w", "u"), function(level) {
          weighted.mean(predict(fit, transform(data, g = level), type = "response"), data$w)
        })
      }
      lapply(out, as.numeric)
    },

    report = function(y, a, b, half) {
      curve <- function(y, score) pROC::roc(y, score, levels = c(0, 1), direction = "<")
      first <- curve(y, a)
      at <- pROC::coords(first, 0.6,
                         ret = c("sensitivity", "specificity", "ppv", "npv", "tn", "fn"))
      calibration <- rms::val.prob(a, y, pl = FALSE)
      partial <- function(correct)
        pROC::auc(first, partial.auc = c(0.95, 0.7), partial.auc.correct = correct)
      unpaired <- pROC::roc.test(curve(y[half == 1], a[half == 1]),
                                 curve(y[half == 0], b[half == 0]), paired = FALSE)
      best <- function(method, metric, ...) {
        quiet(cutpointr::cutpointr(a, y, pos_class = 1, neg_class = 0,
                                   direction = ">=", method = method,
                                   metric = metric, break_ties = max,
                                   tol_metric = 1e-12, ...))$optimal_cutpoint
      }
      lapply(list(
        sensitivity = at$sensitivity, specificity = at$specificity,
        precision = at$ppv, npv = at$npv,
        gini = 2 * first$auc - 1, ks = quiet(ks.test(a[y == 1], a[y == 0]))$statistic,
        brier = calibration["Brier"],
        # val.prob stops its own fit of the slope after about seven digits.
        calibration_slope = coef(glm(y ~ qlogis(a), binomial, control = tight))[2],
        calibration_intercept = coef(glm(y ~ offset(qlogis(a)), binomial, control = tight)),
        wilson = quiet(prop.test(at$tn, at$tn + at$fn, correct = FALSE))$conf.int,
        partial = c(partial(FALSE), partial(TRUE)),
        paired = pROC::roc.test(first, curve(y, b), paired = TRUE, conf.level = 0.9)$conf.int,
        unpaired = c(unpaired$statistic, unpaired$p.value),
        thresholds = c(
          best(cutpointr::maximize_metric, cutpointr::youden),
          best(cutpointr::minimize_metric, cutpointr::misclassification_cost,
               cost_fp = 1, cost_fn = 7.3),
          best(cutpointr::maximize_metric, cutpointr::spec_constrain, min_constrain = 0.8),
          best(cutpointr::maximize_metric, cutpointr::sens_constrain, min_constrain = 0.9 - 1e-12))
      ), as.numeric)
    },

    data_set = function(name, package) {
      data(list = name, package = package, envir = environment())
      lapply(get(name), as.numeric)
    },

    # The parameters are NA if the fit raises an error.
    hard_fit = function(x, y, w, firth, start) {
      x <- do.call(cbind, x)
      if (is.logical(start)) start <- NULL
      fit <- function() {
        if (!firth) return(glm.fit(x, y, w, start, family = binomial(),
                                   control = list(epsilon = 1e-13, maxit = 100)))
        brglm2::brglmFit(x, y, start = start, family = binomial(),
                         control = list(type = "AS_mean", epsilon = 1e-9, maxit = 300))
      }
      list(params = tryCatch(unname(quiet(fit())$coefficients[seq_len(ncol(x))]),
                             error = function(e) rep(NA_real_, ncol(x))))
    },

    # Terms enter by Rao's score test at p < 0.05.
    # The step with the lowest validation deviance is kept.
    forward = function(train, validation, terms) {
      train <- as.data.frame(train)
      validation <- as.data.frame(validation)
      terms <- unlist(terms)
      selected <- best <- character(0)
      lowest <- Inf
      repeat {
        fit <- glm(reformulate(c("1", selected), "y"), binomial, train, control = tight)
        deviance <- -2 * sum(dbinom(validation$y, 1,
                                    predict(fit, validation, "response"), log = TRUE))
        if (deviance < lowest) {
          lowest <- deviance
          best <- selected
        }
        if (!length(candidates <- setdiff(terms, selected))) break
        p <- add1(fit, candidates, test = "Rao")[-1, "Pr(>Chi)"]
        if (min(p) >= 0.05) break
        selected <- c(selected, candidates[which.min(p)])
      }
      list(terms = c(length(best), match(best, terms)))
    },

    hacide_test = function() {
      data(hacide, package = "ROSE", envir = environment())
      list(cls = as.integer(hacide.test$cls) - 1, x1 = hacide.test$x1, x2 = hacide.test$x2)
    },

    validate = function(formula, data, B) {
      fit <- rms::lrm(as.formula(formula), as.data.frame(data), x = TRUE, y = TRUE)
      set.seed(1)
      seconds <- system.time(table <- rms::validate(fit, B = B))[["elapsed"]]
      corrected <- table[, "index.corrected"]
      list(auc = (corrected[["Dxy"]] + 1) / 2, brier = corrected[["B"]],
           calibration_slope = corrected[["Slope"]], seconds = seconds)
    },

    # `a` and `b` set the columns of an odds ratio, and `reference` those of Bruzzi's formula.
    effects = function(formula, data, weighted, a, b, reference) {
      formula <- as.formula(formula)
      data <- as.data.frame(data)
      if ("strata" %in% all.names(formula)) {
        fit <- survival::clogit(formula, data, eps = 1e-12, toler.chol = 1e-14, iter.max = 50)
      } else if (weighted) {
        rows <- survey::svydesign(~1, strata = ~y, weights = ~w, data = data)
        fit <- survey::svyglm(formula, rows, family = quasibinomial, epsilon = 1e-14, maxit = 200)
      } else {
        fit <- glm(formula, binomial, data, control = tight)
        fit <- glm(formula, binomial, data, control = tight, start = coef(fit))
      }
      build_matrix <- function(setting) {
        for (name in names(setting)) data[[name]][] <- setting[[name]]
        terms <- delete.response(terms(fit))
        levels <- fit$xlevels[grep("strata", names(fit$xlevels), invert = TRUE)]
        model.matrix(terms, model.frame(terms, data, xlev = levels))[, names(coef(fit))]
      }
      contrast <- build_matrix(a)[1, ] - build_matrix(b)[1, ]
      estimate <- sum(contrast * coef(fit))
      error <- sqrt(drop(contrast %*% vcov(fit) %*% contrast))
      cases <- as.matrix(eval(formula[[2]], data))[, 1] * (if (weighted) data$w else 1)
      ratios <- exp((build_matrix(list()) - build_matrix(reference)) %*% coef(fit))
      list(odds_ratio = c(exp(estimate + qnorm(0.975) * error * c(0, -1, 1)),
                          2 * pnorm(-abs(estimate) / error)),
           fraction = 1 - weighted.mean(1 / ratios, cases))
    },

    rpart = function(train, test) {
      fit <- rpart::rpart(y ~ ., as.data.frame(train), method = "class", xval = 0)
      list(predicted = unname(predict(fit, as.data.frame(test))[, 2]))
    },

    ridge = function(formula, data, penalty, weights) {
      data <- as.data.frame(data)
      x <- model.matrix(as.formula(formula), data)[, -1]
      fit <- glmnet::glmnet(x, data$y, "binomial", weights, alpha = 0, lambda = penalty, thresh = 1e-20)
      list(predicted = as.numeric(predict(fit, x, type = "response")),
           slopes = sort(as.numeric(fit$beta)))
    },

    flic = function(formula, data) {
      data <- as.data.frame(data)
      firth <- glm(as.formula(formula), binomial, data, method = brglm2::brglmFit,
                   type = "AS_mean", epsilon = 1e-12, maxit = 500)
      list(predicted = unname(fitted(glm(data$y ~ offset(predict(firth)), binomial, control = tight))))
    },

    one_way = function(value, group) {
      group <- factor(group)
      levene <- anova(lm(abs(value - ave(value, group)) ~ group))
      welch <- oneway.test(value ~ group)
      list(levene_F = levene[1, "F value"], levene_p = levene[1, "Pr(>F)"],
           welch_F = unname(welch$statistic), welch_p = welch$p.value)
    }
  )
})
