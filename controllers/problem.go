package controllers

import (
	"context"
	"errors"
	"fmt"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
)

// asProblem gives an error the shape of a condition, with the given reason unless it has its own.
func asProblem(err error, reason string) *topology.Problem {
	if err == nil {
		return nil
	}
	if problem, ok := errors.AsType[*topology.Problem](err); ok {
		return &topology.Problem{Reason: problem.Reason, Message: err.Error()}
	}
	if errors.Is(err, context.DeadlineExceeded) && reason == v1alpha1.ReasonBrokerError {
		return &topology.Problem{
			Reason:  topology.ReasonUnreachable,
			Message: fmt.Sprintf("the broker did not answer in time: check its health and the network path to it: %v", err),
		}
	}
	return &topology.Problem{Reason: reason, Message: err.Error()}
}

func invalidSecret(err error) error {
	if err == nil {
		return nil
	}
	return &topology.Problem{Reason: v1alpha1.ReasonSecretInvalid, Message: err.Error()}
}
