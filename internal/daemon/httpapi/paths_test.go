package httpapi

import (
	"net/http"
	"net/url"
	"testing"

	. "github.com/muster/muster/internal/testkit"
)

func TestARedirectKeepsAProxysPathPrefix(t *testing.T) {
	a := serve(t)
	for from, to := range map[string]string{
		"/v1/topics":                "/v1/topics/",
		"/v1//status":               "/v1/status",
		"/v1/./status":              "/v1/status",
		"/v1/peers/../status":       "/v1/status",
		"/v1/..":                    "/",
		"/v1/topics//a:b?from=now":  "/v1/topics/a:b?from=now",
		"/v1//topics/a%2F%2Fb":      "/v1/topics/a%2F%2Fb",
		"/./https://elsewhere.test": "/https:/elsewhere.test",
	} {
		response, err := a.client.RoundTrip(a.request("POST "+from, ""))
		Check(t, err)
		Check(t, response.Body.Close())
		Equal(t, response.StatusCode, http.StatusTemporaryRedirect)
		for _, base := range []string{"http://localhost", "https://proxy.test/a/prefix"} {
			asked := Must(url.Parse(base + from))
			next := Must(asked.Parse(response.Header.Get("Location")))
			Equal(t, next.String(), base+to)
		}
	}
}

func TestASlashThatAProxyDoubledIsDropped(t *testing.T) {
	a := serve(t, "the token")
	a.answers(200, "GET //readyz", "")
	Contains(t, a.answers(401, "GET //", "", "Accept: text/html"), "needs its API token")
	a.answers(401, "POST //v1/topics/a%2F%2Fb", "x")
	a.answers(200, "POST //v1/topics/a%2F%2Fb", "x", "Authorization: Bearer the token")
	Equal(t, a.node.Status().Topics[0].Name, "a//b")
}
