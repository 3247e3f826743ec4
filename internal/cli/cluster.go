package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/waybill-operator/waybill/api/v1alpha1"
)

const (
	fieldManager          = "kubectl-waybill"
	defaultRequestTimeout = time.Minute
	// fallbackServer is where client-go goes when nothing names a cluster.
	fallbackServer = "http://localhost:8080"
)

// cluster is the Kubernetes API. The plugin knows its few paths, so it spends no time on discovery.
type cluster struct {
	client *rest.RESTClient
	server string
	// namespace is empty for all of them.
	namespace string
	// date is the API server's clock at its last answer.
	date atomic.Pointer[time.Time]
}

func (a *app) connect(allNamespaces bool) (*cluster, error) {
	config, err := a.kube.ToRESTConfig()
	if clientcmd.IsEmptyConfig(err) || err == nil && config.Host == fallbackServer && !a.chose(fallbackServer) {
		return nil, errors.New("no cluster is chosen: set KUBECONFIG, or pass --kubeconfig or --context")
	} else if err != nil {
		return nil, err
	}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	server.User = nil // the address goes into reports
	c := &cluster{server: server.String()}
	if !allNamespaces {
		if c.namespace, _, err = a.kube.ToRawKubeConfigLoader().Namespace(); err != nil {
			return nil, err
		}
	}
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, v1alpha1.GroupVersion)
	config.APIPath, config.GroupVersion, config.NegotiatedSerializer = "/apis", &v1alpha1.GroupVersion, serializer.NewCodecFactory(scheme).WithoutConversion()
	config.UserAgent, config.QPS, config.WarningHandler = fieldManager, -1, rest.NewWarningWriter(a.ErrOut, rest.WarningWriterOptions{Deduplicate: true})
	if *a.kube.Timeout == "" {
		config.Timeout = defaultRequestTimeout
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return dateReader{next, c} })
	c.client, err = rest.RESTClientFor(config)
	return c, err
}

// chose reports whether the flags or the kubeconfig name a server.
func (a *app) chose(server string) bool {
	config, _ := a.kube.ToRawKubeConfigLoader().RawConfig()
	for _, known := range config.Clusters {
		if known.Server == server {
			return true
		}
	}
	return *a.kube.APIServer != ""
}

type dateReader struct {
	next    http.RoundTripper
	cluster *cluster
}

func (d dateReader) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := d.next.RoundTrip(request)
	if err == nil {
		if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
			d.cluster.date.Store(&date)
		}
	}
	return response, err
}

// WrappedRoundTripper lets client-go cancel a request that times out, and not print a warning that it cannot.
func (d dateReader) WrappedRoundTripper() http.RoundTripper { return d.next }

// now is the start of the second in which the cluster last answered, by its own clock. A laptop's
// clock must not decide what is stale, or which letters go.
func (c *cluster) now() time.Time {
	if date := c.date.Load(); date != nil {
		return date.UTC()
	}
	return time.Now().UTC().Truncate(time.Second)
}

func (c *cluster) where() string {
	if c.namespace == "" {
		return "any namespace"
	}
	return "namespace " + c.namespace
}

func (c *cluster) on(request *rest.Request, k *kind) *rest.Request {
	return request.NamespaceIfScoped(c.namespace, c.namespace != "").Resource(k.plural)
}

func do(ctx context.Context, request *rest.Request, into any) error {
	result := request.Do(ctx)
	if err := result.Error(); err != nil || into == nil {
		return err
	}
	body, _ := result.Raw()
	return json.Unmarshal(body, into)
}

// list returns the resources of a kind, or with a name only those that have it.
func list[T any](ctx context.Context, c *cluster, k *kind, name string) ([]T, error) {
	request := c.on(c.client.Get(), k)
	if name != "" {
		request.Param("fieldSelector", fields.OneTermEqualSelector("metadata.name", name).String())
	}
	var page struct {
		Items []T `json:"items"`
	}
	if err := do(ctx, request, &page); apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("the cluster at %s does not have Waybill's resources: check --context, or install the chart", c.server)
	} else if failed, ok := errors.AsType[*url.Error](err); ok {
		return nil, fmt.Errorf("no answer from the cluster at %s: %w", c.server, failed.Err)
	} else if err != nil {
		return nil, fmt.Errorf("list %s in %s: %w", k.plural, c.where(), err)
	}
	return page.Items, nil
}

func (c *cluster) get(ctx context.Context, k *kind, name string, into any) error {
	return do(ctx, c.on(c.client.Get(), k).Name(name), into)
}

// post sends a resource, and replaces it with the answer.
func post(ctx context.Context, request *rest.Request, resource any) error {
	body, err := json.Marshal(resource)
	if err != nil {
		return err
	}
	// client-go names no type for a body of bytes.
	return do(ctx, request.SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body), resource)
}

func (c *cluster) create(ctx context.Context, k *kind, resource any) error {
	return post(ctx, c.on(c.client.Post(), k).Param("fieldManager", fieldManager), resource)
}

func (c *cluster) patch(ctx context.Context, k *kind, name string, patch map[string]any) error {
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	return do(ctx, c.on(c.client.Patch(types.MergePatchType), k).Name(name).Param("fieldManager", fieldManager).Body(body), nil)
}

func (c *cluster) delete(ctx context.Context, k *kind, name string) error {
	return do(ctx, c.on(c.client.Delete(), k).Name(name), nil)
}

// caller is the user as the API server sees it, impersonation included.
func (c *cluster) caller(ctx context.Context) (string, error) {
	version := authenticationv1.SchemeGroupVersion.String()
	review := authenticationv1.SelfSubjectReview{TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: "SelfSubjectReview"}}
	if err := post(ctx, c.client.Post().AbsPath("/apis", version, "selfsubjectreviews"), &review); err != nil {
		return "", fmt.Errorf("ask the cluster who you are, for the record: %w", err)
	}
	return review.Status.UserInfo.Username, nil
}
