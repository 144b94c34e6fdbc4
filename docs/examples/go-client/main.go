// Calls Cubicle's API through a client that is generated from the gateway's OpenAPI file.
package main

//go:generate curl -fsS -o openapi.json $E2B_API_URL/openapi.json
//go:generate go tool oapi-codegen -generate types,client -package api -o api/client.go openapi.json

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"

	"example.com/go-client/api"
)

func addKey(_ context.Context, request *http.Request) error {
	request.Header.Set("X-API-Key", os.Getenv("E2B_API_KEY"))
	return nil
}

// The generated client takes a refusal for a reply like any other.
type strictClient struct{}

func (strictClient) Do(request *http.Request) (*http.Response, error) {
	reply, err := http.DefaultClient.Do(request)
	if err != nil || reply.StatusCode < 400 {
		return reply, err
	}
	defer reply.Body.Close()
	refusal := api.Error{Message: reply.Status}
	_ = json.NewDecoder(reply.Body).Decode(&refusal)
	return nil, fmt.Errorf("%s %s: %s", request.Method, request.URL.Path, refusal.Message)
}

func run(ctx context.Context, client *api.ClientWithResponses) error {
	created, err := client.PostV2SandboxesWithResponse(ctx, nil, api.NewSandbox{
		TemplateID: "base",
		Metadata:   &map[string]string{"from": "go"},
	})
	if err != nil {
		return err
	}
	id := created.JSON201.SandboxID
	defer client.DeleteSandboxesSandboxIDWithResponse(ctx, id)
	fmt.Println("created", id, "on", created.JSON201.Backend)

	if _, err := client.PostSandboxesSandboxIDPauseWithResponse(ctx, id, api.PostSandboxesSandboxIDPauseJSONRequestBody{}); err != nil {
		return err
	}
	listed, err := client.GetV2SandboxesWithResponse(ctx, &api.GetV2SandboxesParams{Metadata: new("from=go")})
	if err != nil {
		return err
	}
	for _, sandbox := range *listed.JSON200 {
		fmt.Println(sandbox.SandboxID, "is", sandbox.State)
	}
	return nil
}

func main() {
	client, err := api.NewClientWithResponses(os.Getenv("E2B_API_URL"),
		api.WithRequestEditorFn(addKey), api.WithHTTPClient(strictClient{}))
	if err == nil {
		err = run(context.Background(), client)
	}
	if err != nil {
		log.Fatal(err)
	}
}
