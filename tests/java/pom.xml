<?xml version="1.0" encoding="UTF-8"?>
<!-- Builds the client and all the programs that test it, in one run of Maven. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <groupId>semel.testing</groupId>
  <artifactId>all</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <modules>
    <module>../../clients/java</module>
    <module>programs</module>
    <module>linters</module>
  </modules>

  <properties>
    <maven.compiler.release>17</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <!-- Only the client is installed. `make test-java` runs the tests, without Maven. -->
    <maven.install.skip>true</maven.install.skip>
    <skipTests>true</skipTests>
  </properties>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
        <executions>
          <execution>
            <phase>package</phase>
            <goals>
              <goal>build-classpath</goal>
            </goals>
            <configuration>
              <outputFile>${project.build.directory}/classpath</outputFile>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>
</project>
