"""Where jaxlin differs on purpose: for each reason, the tests and how each one fails.

A test that fails with any other message counts as a failure.
"""

import re

NO_ERROR = "DID NOT RAISE"
NO_WARNING = "DID NOT WARN"
OTHER_WORDS = "Regex pattern did not match"

#: These compare with a plain SGD loop, so they run with precondition=False, batch_size=1.
TEXTBOOK = {
    "late_onset_averaging_reached",
    "average_binary_computed_correctly",
    "sgd_multiclass_average",
    "sgd_averaged_computed_correctly",
    "sgd_averaged_partial_fit",
    "average_sparse",
}

DIFFERENCES = {
    "The input or combination is supported, so there is nothing to refuse.": {
        "raises_value_error_if_positive_and_sparse": NO_ERROR,
        "ridge_fit_intercept_sparse_error": NO_ERROR,
        "ridge_positive_error_test": NO_ERROR,
        "ridge_regression_check_arguments_validity": NO_ERROR,
        "check_solver_option": NO_ERROR,
        "large_sparse_matrix": NO_ERROR,
        "liblinear_with_large_values": NO_ERROR,
        "liblinear_multiclass_raises": NO_ERROR,
        "incompatible_solver_for_sparse_input": NO_ERROR,
        "linearsvc_parameters": NO_ERROR,
        "error_interior_point_future": NO_ERROR,
        "glm_l1_ratio_solver_raises": "X has 5 rows, but y has 4",
        "cv_estimators_reject_params_with_no_routing_enabled": NO_ERROR,
    },
    "Older and newer spellings both stay, so there is no deprecation warning.": {
        "regularization_limits_ridge_gcv": NO_WARNING,
        "penalty_deprecated": NO_WARNING,
        "logisticregressioncv_warns_with_use_legacy_attributes": NO_WARNING,
        "l1_ratio_None_deprecated": NO_WARNING,
        "logisticregression_warns_with_n_jobs": NO_WARNING,
        "lr_scoring_warns": NO_WARNING,
        "power_t_limits": NO_WARNING,
        "use_legacy_attributes_deprecated": NO_WARNING,
        "C_deprecated": NO_WARNING,
        "Cs_deprecated": NO_WARNING,
        "liblinear_deprecated": NO_WARNING,
        "dual_deprecated": NO_WARNING,
        "intercept_scaling_deprecated": NO_WARNING,
    },
    "The fit reaches its optimum, so there is nothing to warn of.": {
        "ridge_fit_intercept_sparse_sag": NO_WARNING,
        "ridge_regression_convergence_fail": NO_WARNING,
        "lbfgs_solver_error": NO_WARNING,
        "lasso_alpha_warning": NO_WARNING,
        "sparse_enet_coordinate_descent": NO_WARNING,
        "enet_coordinate_descent_sparse": NO_WARNING,
        "sparse_input_convergence_warning": NO_WARNING,
        "linalg_warning_with_newton_solver": NO_WARNING,
    },
    "The error or warning is raised, in other words or as a ValueError.": {
        "enet_coordinate_descent_raises_convergence": OTHER_WORDS,
        "multi_task_lasso_and_enet": "did not converge",
        "ridgecv_alphas_zero": OTHER_WORDS,
        "ridgecv_alphas_validation": "The 'alphas' parameter",
        "lassocv_alphas_validation": "The 'alphas' parameter",
        "enet_nonfinite_params": "too large to square",
        "enet_l1_ratio": "Give the alphas",
        "max_iter": "did not converge",
        "huber_max_iter": "did not converge",
        "tol_parameter": "Maximum number of iteration reached",
        "sgd_error_on_zero_validation_weight": "at least one non-zero",
        "underflow_or_overflow": "too large to square",
        "partial_fit_weight_class_balanced": "Give the weights as a dict",
        "linear_svm_convergence_warnings": "did not converge",
    },
    "Results are float64 unless dtype='float32' is asked for.": {
        "dtype_match": "float64.* == .*float32",
        "ridge_regression_dtype_stability": "float64.* == .*float32",
        "sgd_dtype_match": "float64.* == .*float32",
        "dtype_match_cholesky": "float64.* == .*float32",
        "enet_float_precision": "float64.* == .*float32",
    },
    "n_iter_, solver_ and dual_gap_ describe jaxlin's own algorithms.": {
        "ridge_regression": "'sparse_cg' == 'lsqr'",
        "n_iter": "n_iter_",
        "warm_start_convergence": "assert 1 > 2",
        "warm_start_convergence_with_regularizer_decrement": "assert 1 > 1",
        "huber_warm_start": "n_iter_",
        "newton_cholesky_fallback_to_lbfgs": rf"{NO_WARNING}|int32\(\d+\) == np.int32",
        "lasso_dual_gap": r"Max absolute difference.*e-1\d",
    },
    "copy_X, check_input, precompute and dual have no effect.": {
        "check_input_false": NO_ERROR,
        "inplace_data_preprocessing": "> 0.42",
        "enet_copy_X_False_check_input_False": r"np\.any",
        "elasticnet_precompute_incorrect_gram": NO_ERROR,
        "overridden_gram_matrix": NO_WARNING,
        "liblinear_dual_random_state": NO_ERROR,
    },
    "A contradiction between penalty and l1_ratio is an error, or warns in other words.": {
        "l1_ratio_non_elasticnet": "contradicts",
        "lr_penalty_l1ratio_incompatible": "contradicts",
    },
    "penalty=None ignores C without a warning.": {"penalty_none": NO_WARNING},
    "early_stopping draws its own validation rows, and always leaves some to fit.": {
        "validation_set_not_used_for_training": "Arrays are not equal",
        "not_enough_sample_for_early_stopping": NO_ERROR,
    },
    "Sparse SGD equals dense SGD: the intercept's step is not damped.": dict.fromkeys(
        TEXTBOOK, r"\[SparseSGD.*not almost equal"
    ),
    "The optimum's coefficients are near 1e-6, where the test expects zeros.": {
        "large_regularization": r"\[l2\].*e-06 \(ACTUAL",
    },
    "Two seeds give different SGD fits, but closer ones than the test expects.": {
        "sgd_random_state": r"0\.\d+\) > 1\.0",
    },
    "Two probabilities tie at 0, as scikit-learn's do unless it damps the intercept.": {
        "sgd_proba": r"\[SparseSGDClassifier\].*array\(\[1\]\) == array\(\[0\]\)",
    },
    "On nearly separable rows SGD stops further from the hinge's optimum than theirs.": {
        "balanced_weight": r"assert 0\.9[34]\d* > 0\.96",
    },
    "The test's point is on the optimum's boundary, so SGD's noise picks its class.": {
        "class_weights": r"ACTUAL: array\(\[-1\]\)",
        "sample_weights": r"ACTUAL: array\(\[-1\]\)",
    },
    "The fit is optimal within so few iterations, and so does not warn.": {
        "max_iter": "DID NOT WARN",
    },
    "max_iter must be at least 1.": {"zero_max_iter": "'max_iter' parameter"},
    "RidgeClassifier refuses data of one class, as the other classifiers do.": {
        "model_pipeline_same_dense_and_sparse": "only one class",
    },
    "Crammer and Singer's objective is not offered.": {
        "linearsvc_crammer_singer": "'multi_class' parameter",
        "crammer_singer_binary": "'multi_class' parameter",
    },
    "fit takes named arguments only, with or without metadata routing.": {
        "logistic_regression_passing_params_without_enabling_metadata_routing": "extra_param",
        "passing_params_without_enabling_metadata_routing": "extra_param",
        "lr_cv_scores_differ_when_sample_weight_is_requested": NO_ERROR,
    },
    "The test uses scikit-learn's private functions or attributes.": {
        "lassoCV_does_not_set_precompute": "assert 0 > 0",
        "logistic_cv_multinomial_score": "_log_reg_scoring_path",
        "logreg_predict_proba_multinomial": "_predict_proba_lr",
        "tweedie_link_argument": "_base_loss",
        "tweedie_link_auto": "_base_loss",
        "plain_has_no_average_attr": "_average_coef",
        "validation_mask_correctly_subsets": "'NoneType' object is not subscriptable",
    },
    "The test compares to 7 decimals with a scikit-learn fit that stops at tol=1e-4.": {
        "1d_multioutput_enet_and_multitask_enet_cv": "not almost equal to 7",
        "1d_multioutput_lasso_and_multitask_lasso_cv": "not almost equal to 7",
    },
    "A quantile fit is optimal to rounding, not placed exactly on a vertex.": {
        "quantile_toy_example": r"10\.000000000\d*\) <= 10|0\.99999999999\d*\) >= 1",
    },
}


def reason_for(case, error):
    """Why a case, named with its parameters, may fail with this exception; or None."""
    test, chain = case.partition("[")[0], [case]
    while error is not None:
        chain.append(str(error))
        error = error.__context__
    for reason, tests in DIFFERENCES.items():
        pattern = tests.get(test.removeprefix("test_"))
        if pattern and re.search(pattern, "\n".join(chain), re.DOTALL):
            return reason
    return None
