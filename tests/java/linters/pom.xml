<?xml version="1.0" encoding="UTF-8"?>
<!-- Fetches the tools that scripts/lint-java runs. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>semel.testing</groupId>
    <artifactId>all</artifactId>
    <version>0</version>
  </parent>
  <artifactId>linters</artifactId>
  <packaging>pom</packaging>

  <!-- These are the last versions that run on Java 17. -->
  <dependencies>
    <dependency>
      <groupId>com.google.errorprone</groupId>
      <artifactId>error_prone_core</artifactId>
      <version>2.42.0</version>
    </dependency>
    <dependency>
      <groupId>com.google.googlejavaformat</groupId>
      <artifactId>google-java-format</artifactId>
      <version>1.28.0</version>
    </dependency>
  </dependencies>
</project>
