// Without `validatorUrl: null`, Swagger UI would send our address to an outside validator.
SwaggerUIBundle({ url: "openapi.json", dom_id: "#api", validatorUrl: null, deepLinking: true });
