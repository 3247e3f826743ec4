// Package apiserver gives a benchmark an API server of its own, and bin/manager to run against it.
package apiserver

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/controllers"
	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/testenv/kube"
)

// Namespace holds all of a benchmark's resources.
const Namespace = "default"

// Named is the metadata of a resource in Namespace.
func Named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: Namespace, Name: name} }

// Server is a running API server, with a client that has no cache.
type Server struct {
	*kube.Env
	Client client.WithWatch
	// Bin is the checkout's folder of built programs.
	Bin string
}

// Start starts a server, which the caller must stop.
func Start() (*Server, error) {
	log.SetLogger(logr.Discard())
	root, err := sandbox.RepoRoot()
	if err != nil {
		return nil, err
	}
	scheme, err := controllers.NewScheme()
	if err != nil {
		return nil, err
	}
	s := &Server{Bin: filepath.Join(root, "bin")}
	if s.Env, err = kube.Start(); err != nil {
		return nil, err
	}
	if s.Client, err = client.NewWithWatch(s.Config, client.Options{Scheme: scheme}); err != nil {
		return nil, errors.Join(err, s.Stop())
	}
	return s, nil
}

// StartManager runs the manager with its default settings, and reads a resource again until it is
// Ready. conditions points into that resource.
func (s *Server) StartManager(ctx context.Context, resource client.Object, conditions *[]metav1.Condition) (*sandbox.Process, error) {
	manager := s.Manager(filepath.Join(s.Bin, "manager"))
	if err := manager.Start(ctx); err != nil {
		return nil, err
	}
	err := sandbox.Await(ctx, func(ctx context.Context) error {
		if err := s.Client.Get(ctx, client.ObjectKeyFromObject(resource), resource); err != nil {
			return err
		}
		if !meta.IsStatusConditionTrue(*conditions, v1alpha1.ConditionReady) {
			return fmt.Errorf("%s is not Ready: %v\n%s", resource.GetName(), *conditions, manager.LogTail())
		}
		return nil
	})
	if err != nil {
		return nil, errors.Join(err, manager.Kill())
	}
	return manager, nil
}
